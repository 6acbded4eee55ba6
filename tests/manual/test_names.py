import inspect
import re
from pathlib import Path

import bioacoustic

ROOT = Path(__file__).parents[2]


def test_list_of_python_names_is_what_the_package_offers():
    rows = re.findall(r"^\| (`.+?`) \|", (ROOT / "docs" / "python.md").read_text("utf-8"), re.MULTILINE)
    listed = re.findall(r"\w+", " ".join(rows))
    assert sorted(listed) == sorted(bioacoustic.__all__)
    assert all(getattr(bioacoustic, name).__doc__ for name in listed)


def test_public_functions_show_their_signatures():
    """An unquoted type that is imported only for checking would raise here, and in tools such as joblib."""
    functions = [getattr(bioacoustic, name) for name in bioacoustic.__all__]
    functions += [method for _, method in inspect.getmembers(bioacoustic.Survey) if method.__doc__]
    signatures = [inspect.signature(function) for function in functions if inspect.isfunction(function)]
    assert inspect.signature(bioacoustic.train) in signatures


def test_source_files_that_the_manual_names_exist():
    pages = " ".join((ROOT / "docs" / f"{name}.md").read_text("utf-8") for name in ("papers", "contributing"))
    paths = [path for path in re.findall(r"`(\w+/[\w/]*\w\.(?:py|yaml))`", pages) if "NAME" not in path]
    assert len(paths) > 30
    assert [path for path in paths if not any((top / path).exists() for top in (ROOT, ROOT / "src/bioacoustic"))] == []
