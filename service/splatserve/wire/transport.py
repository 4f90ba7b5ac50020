"""What both ends of a connection agree on."""

from splatserve.scene import limits

# The longest sequence, with every camera given in full (about 200 bytes a shot).
MAX_REQUEST_BYTES = 32 << 20
# The largest raw frame, with room for a PNG of noise, which is slightly larger.
MAX_RESPONSE_BYTES = 4 * limits.MAX_PIXELS
