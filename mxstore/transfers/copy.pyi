from mxstore.devices.streams import Stream

def copy(
    dst: object,
    src: object,
    *,
    scale: object = None,
    offset: object = None,
    stream: Stream | None = None,
) -> None: ...
