"""Reading the README and the manual."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from tests.support.processes import REPOSITORY_ROOT

FENCE = re.compile(r"^ *(?P<fence>```+|~~~+) *(?P<language>\w*).*\n(?P<code>(?s:.*?))^ *(?P=fence) *$", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    line: int

    @property
    def file(self):
        """The project file that the first line names. None for a usage snippet."""
        named = re.match(r"# (\w[\w/]*\.py)\n", self.code)
        return named and named[1]


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.name

    @property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    @property
    def prose(self):
        return FENCE.sub("", self.text)

    def blocks(self, *languages):
        text = self.text
        return [
            Block(found["language"], dedent(found["code"]), text.count("\n", 0, found.start("code")) + 1)
            for found in FENCE.finditer(text)
            if found["language"].lower() in languages
        ]

    @property
    def python(self):
        return self.blocks("python", "python3", "py", "pycon")

    @property
    def manage_commands(self):
        """The arguments of each `python manage.py` line."""
        lines = [line for block in self.blocks("sh") for line in block.code.splitlines()]
        return [shlex.split(line, comments=True)[2:] for line in lines if line.startswith("python manage.py")]

    @property
    def links(self):
        """The targets of the relative links."""
        return [link for link in re.findall(r"\]\(([^)\s]+)", self.prose) if not re.match(r"\w+:", link)]

    @property
    def anchors(self):
        headings = re.findall(r"^#+ (.+)$", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


README = Page(REPOSITORY_ROOT / "README.md")
MANUAL = [Page(path) for path in sorted((REPOSITORY_ROOT / "docs").rglob("*.md"))]
