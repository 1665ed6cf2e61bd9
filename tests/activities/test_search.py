"""`search` finds the same with ripgrep as Python's `re` does alone, and `read_file` reaches far lines."""

import subprocess
from time import monotonic

import pytest

from support import texts
from timeward import ToolContext
from timeward.activities.capture import OutputRules
from timeward.activities.tools.file_access import FileRules
from timeward.activities.tools.search import search
from timeward.config.programs import ripgrep
from timeward.testkit import call

FILES = {
    "plain.txt": b"alpha beta\n<tag> a&&b\nend",
    "windows.txt": b"\xef\xbb\xbfalpha\r\nbeta\r\n",
    "latin.txt": "café\n".encode("latin-1"),
    "unicode.txt": "ÉTÉ café\n".encode(),
    "binary.dat": b"alpha\0",
    "late-nul.log": b"x\n" * 10_000 + b"\0\nalpha\n",
    "large.log": b"filler line\n" * 200_000 + b"alpha far\nafter\n",
    ".hidden/-dash.txt": b"--alpha\n",
    ".gitignore": b"ignored/\n*.forced\n",
    ".ignore": b"plain.txt\n",
    "ignored/.gitignore": b"*\n",
    "ignored/in.txt": b"alpha\n",
    "kept.forced": b"alpha\n",
    "progress.log": b"10%\rdone\n",
}
PATTERNS = [
    "", "alpha", "^alpha$", "beta$", "caf.", r"(?i)été \w+$", "--alpha", r"\<tag\>", r"alpha(?! )", r"(a)lph\1",
    r"end\Z", "a{,2}lpha", "[a&&b]{4}", "(?x) al pha", "\0", r"\s$", "10%.*done", "nothing",
]  # fmt: skip


@pytest.mark.filterwarnings("ignore:Possible set")
@pytest.mark.timeout(method="thread")
@pytest.mark.parametrize("in_git", [True, False])
def test_ripgrep_changes_no_result(tmp_path, in_git):
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    if in_git:
        subprocess.run(
            "git init -q && ln -s plain.txt link.md && git add -f kept.forced link.md", shell=True, check=True
        )

    def found(program, pattern, path):
        rules = FileRules(OutputRules(()), saw_mask=False, ripgrep=program)
        return search(pattern, 1, path, "*", ToolContext(rules, workspace=tmp_path, _ends_at=monotonic() + 60))

    program = ripgrep(tmp_path)
    assert program
    assert "large.log-200000-filler line\nlarge.log:200001:alpha far" in found(program, "alpha", ".")
    for pattern in PATTERNS:
        for path in (".", "ignored"):
            quick, plain = (sorted(found(one, pattern, path).splitlines()) for one in (program, None))
            assert quick == plain, pattern


async def test_at_its_deadline_a_search_gives_what_it_has_found(project):
    (project.folder / "a.txt").write_text("aab\n")
    (project.folder / "b.txt").write_text("a" * 60 + "!\n")
    result = await project.run(
        {"search": {"builtin": "search"}}, [call("search", pattern="(?=a)(a+)+b", glob="*.txt"), "Ok."]
    )
    assert result.receipts[0].result == "ok"
    assert texts(result)[0].startswith("a.txt:1:aab\n[The search ran out of time")


async def test_read_file_counts_lines_across_blocks(project):
    (project.folder / "log").write_text("".join(f"line {number}\n" for number in range(1, 400_000)) + "last")
    offsets = (96_335, 399_999, 400_000, 500_000)
    calls = [call("read_file", path="log", offset=offset, limit=1) for offset in offsets]
    result = await project.run({"read_file": {"builtin": "read_file"}}, [calls, "Ok."])
    assert [text.partition("\n")[0] for text in texts(result)] == [
        "96335\tline 96335",
        "399999\tline 399999",
        "400000\tlast",
        "(The file has 400000 lines.)",
    ]
