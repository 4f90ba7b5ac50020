"""The page's controls. viser renders Markdown and HTML, so all outside text is escaped here."""

import html
import json

import viser

from splatserve.formats.cameras.native import camera_to_json
from splatserve.scene.camera import Camera
from splatserve.scene.request import Form, Output

_OUTPUTS = {
    "Colour": Output(),
    "Depth": Output(color=False, depth=Form.PREVIEW),
    "Normals": Output(color=False, normals=Form.PREVIEW),
}
_HEIGHTS = {f"{height}p": height for height in (360, 480, 720, 1080, 1440, 2160)}
_TIME_STEP_SECONDS = 0.01

_BLOCK = '<div style="padding: 0 .75em .6em; font-size: .8em; overflow-wrap: anywhere">{}</div>'
# Browsers copy only from a click's own handler, and give `clipboard` only to loopback and HTTPS.
_COPY = (
    "const text = this.previousSibling; text.select(); "
    "navigator.clipboard ? navigator.clipboard.writeText(text.value) : document.execCommand('copy')"
)


class Panel:
    def __init__(self, gui: viser.GuiApi, model: str) -> None:
        self.model = gui.add_dropdown("Model", [model])
        self.shown = gui.add_dropdown("Show", list(_OUTPUTS))
        self.resolution = gui.add_dropdown("Resolution", list(_HEIGHTS), initial_value="720p")
        self.time = gui.add_slider("Time (s)", 0.0, 1.0, _TIME_STEP_SECONDS, 0.0, visible=False)
        self.playing = gui.add_checkbox("Play", False, visible=False)
        self.reset = gui.add_button("Reset camera")
        self._camera = gui.add_html("")
        self._status = gui.add_html("")
        self.retry = gui.add_button("Try again", visible=False)

    @property
    def output(self) -> Output:
        return _OUTPUTS[self.shown.value]

    @property
    def height(self) -> int:
        return _HEIGHTS[self.resolution.value]

    def rewind(self, duration_seconds: float | None) -> None:
        """None hides the controls of time."""
        self.playing.value = False  # type: ignore[misc]  # mypy misses viser's setter
        self.show_time(0.0)
        self.time.max = duration_seconds or 1.0
        self.time.visible = self.playing.visible = duration_seconds is not None

    def show_time(self, time_seconds: float) -> None:
        self.time.value = round(time_seconds, 2)  # type: ignore[misc]

    def show_camera(self, camera: Camera) -> None:
        fields = (f'"{key}": {json.dumps(value)}' for key, value in camera_to_json(camera).items())
        text = html.escape("{" + ",\n ".join(fields) + "}")
        self._camera.content = _BLOCK.format(
            '<textarea aria-label="Camera" readonly rows="6" wrap="off" '
            f'style="width: 100%; font: .85em monospace; resize: none">{text}</textarea>'
            f'<button style="width: 100%" onclick="{_COPY}">Copy camera</button>'
        )

    def show_status(self, text: str) -> None:
        self._status.content = _BLOCK.format(f'<span role="status">{html.escape(text)}</span>')
        self.retry.visible = False

    def show_error(self, text: str) -> None:
        self._camera.content = ""
        self._status.content = _BLOCK.format(
            f'<span role="alert" style="color: #ff8787">{html.escape(text)}</span>'
        )
        self.retry.visible = True
