"""Saves what a console has recorded as a picture for the docs."""

import re
from pathlib import Path


def save(console, title, file):
    # Without the web font, which a README's image may not load.
    Path(file).write_text(re.sub(r"(?s)@font-face {.*?}", "", console.export_svg(title=title)))
