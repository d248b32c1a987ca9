"""A page of docs/recipes, as code to run and as results to compare."""

import doctest
import io
import re
from contextlib import redirect_stdout
from pathlib import Path

from tests.helpers import ROOT

FOLDER = ROOT / "docs" / "recipes"


class Page:
    """Notes which code blocks and tables a test has taken, so that none goes unchecked."""

    def __init__(self, name):
        self.name = name
        text = (FOLDER / f"{name}.md").read_text()
        self.blocks = re.findall(r"^```(.*?)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
        self.blocks += [("table", rows) for rows in re.findall(r"(?m)(?:^\|.*\n)+", text)]
        self.unchecked = list(self.blocks)
        #: The globals of the program's latest run.
        self.names = {}
        #: Texts in the program, such as a server's address, and what to run in their place.
        self.changes = {}

    def block(self, language, index=0):
        found = [block for block in self.blocks if block[0] == language][index]
        self.unchecked = [block for block in self.unchecked if block != found]
        return found[1]

    def table(self, index=0):
        header, _, *rows = self.block("table", index).splitlines()
        return [[cell.strip() for cell in row[1:-1].split("|")] for row in [header, *rows]]

    def save(self):
        """Writes the program to a file, and gives its path."""
        code = self.block("python")
        for old, new in self.changes.items():
            assert code.count(old) == 1, f"{self.name} should have {old} once"
            code = code.replace(old, new)
        path = Path("program.py").absolute()
        path.write_text(code)
        return path

    def run(self):
        """Runs the program, and gives what it printed."""
        path = self.save()
        self.names = {"__name__": "__main__"}
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(path.read_text(), path, "exec"), self.names)
        return printed.getvalue()

    def check_examples(self):
        """Runs the `>>>` lines that follow the program."""
        parser, report = doctest.DocTestParser(), []
        test = parser.get_doctest(self.block("pycon"), self.names, self.name, None, 0)
        result = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
        assert result.attempted and not result.failed, "".join(report)
