"""Where images go. A sink is a context manager that gives a function to call with each in turn.

None keeps more than the image at hand, and a file appears only once it is whole.
"""

from collections.abc import Callable

from splatserve.scene.frame import Image

AddImage = Callable[[Image], None]
