"""The colours of structures, in overlays and in the viewer."""

# Bright on grey, and the first five tell apart under the common kinds of colour blindness.
COLOURS = (
    *("#4cc9f0", "#ffd23f", "#ff5d73", "#3ddc97", "#c792ff", "#ff9f45"),
    *("#f7a8d8", "#b5e853", "#6c8cff", "#00c2b8", "#d9a066", "#f0f0c0"),
    *("#ff4fd8", "#2fb344", "#a8c7ff", "#e8590c"),
)
