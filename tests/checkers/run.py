"""mypy and pyright on the manual's examples and on `usage.py`, as a user would run them.

They have their default settings, and see the package as an installed one. Each page becomes a module in
`build/checkers`, with the page's own line numbers.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
FOLDER = ROOT / "build" / "checkers"
BLOCK = re.compile(r"^(<!-- not run[^\n]*-->\n+)?```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def module_of(page: str) -> str:
    code = ""
    for block in BLOCK.finditer(page):
        if not block[1]:  # the others need an engine that is not installed
            code += "\n" * (page.count("\n", 0, block.start(2)) - code.count("\n")) + block[2]
    return code


def main() -> int:
    project, site = FOLDER / "project", FOLDER / "site"
    for folder in (project, site):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "src", site, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    project.mkdir()
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        code = module_of(page.read_text(encoding="utf-8"))
        (project / f"{page.stem.replace('-', '_')}_md.py").write_text(code, encoding="utf-8")
    for script in [Path(__file__).with_name("usage.py"), *(ROOT / "examples").glob("*.py")]:
        shutil.copy(script, project)
    (project / "pyrightconfig.json").write_text("{}")
    commands = {
        "mypy": ["--config-file=", "--cache-dir", str(FOLDER / "cache"), "."],
        "pyright": ["--pythonpath", sys.executable],
    }
    environment = {**os.environ, "PYTHONPATH": str(site), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    statuses = [
        subprocess.run([sys.executable, "-m", name, *commands[name]], cwd=project, env=environment).returncode
        for name in sys.argv[1:] or commands
    ]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
