# RUN: %python %s %root

# Checks each relative link of the manual, and each page that the source names, down to its heading.

import re
import sys
from pathlib import Path


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def exists(folder, link):
    path, _, anchor = link.partition("#")
    if not (folder / path).exists():
        return False
    headings = re.findall(r"^#+ (.*)", prose(folder / path), re.MULTILINE) if anchor else [""]
    return anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


root = Path(sys.argv[1])
broken = []
for page in [*root.glob("*.md"), *root.glob("docs/**/*.md")]:
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if not exists(page.parent, page.name + link if link.startswith("#") else link):
            broken.append(f"{page}: {link}")
for folder in ("include", "lib", "passes", "runtime", "tools"):
    for source in (root / folder).rglob("*"):
        if source.suffix in (".c", ".h", ".cu", ".td", ".py"):
            links = re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", source.read_text())
            broken += [f"{source}: {link}" for link in links if not exists(root, link)]
sys.exit("\n".join(broken) or 0)
