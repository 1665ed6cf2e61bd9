"""Images and PDFs: as attachments, from `read_file`, and from Python tools."""

import asyncio
import base64
import io
import json
import random
from pathlib import Path

import pytest
from PIL import Image
from pypdf import PdfReader, PdfWriter

from support import results, texts
from timeward import Agent, TimewardError, tool
from timeward.activities.media import MediaError, show_file
from timeward.client import runs
from timeward.core.media import attachments_in, results_in
from timeward.testkit import ApiError, call, thinking
from timeward.worker import starting

READ = {"read_file": {"builtin": "read_file", "timeout": "30s"}}
WIRES = ["claude-sonnet-5-6", "openai-responses:m", {"name": "openai-chat:m", "takes": ["images", "pdfs"]}]


def picture(width=8, height=8, kind="PNG", *, mode="RGB", noise=None, **options):
    image = Image.new(mode, (width, height), 200)
    if noise is not None:
        image.frombytes(random.Random(noise).randbytes(width * height * 3))
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def pdf(pages=1, password=None):
    writer = PdfWriter()
    for number in range(1, pages + 1):
        writer.add_blank_page(100 + number, 100)
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(file := io.BytesIO())
    return file.getvalue()


def content(block):
    return base64.b64decode(block["source"]["data"])


def size(block):
    return Image.open(io.BytesIO(content(block))).size


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize("model", WIRES, ids=str)
async def test_attachments_and_files_that_are_read_reach_every_api(project, kit, model):
    Path("a.png").write_bytes(picture(9))
    Path("b.pdf").write_bytes(pdf(2))
    script = [[call("read_file", path="a.png"), call("read_file", path="b.pdf")], "Done."]
    result = await project.agent(READ, script, model=[model]).run("Look.", attachments=[picture(), pdf()])
    assert kit.model.rejected == []
    assert [block["type"] for block in result.messages[0]["content"]] == ["text", "image", "document"]
    for data in (picture(), pdf(), picture(9), pdf(2)):
        assert encoded(data) in json.dumps(kit.model.requests[-1])


def test_run_attach_shows_a_file_and_the_report_has_it(project):
    Path("shot.png").write_bytes(picture(2560, 1440))
    project.prepare({}, ["Done."])
    result = project.cli("run", "agent.yaml", "Look.", "--attach", "shot.png", "--json").json
    [shot] = attachments_in(result["messages"])
    assert size(shot) == (2000, 1125)
    project.cli("report", result["id"], "-o", "report.html")
    assert shot["source"]["data"] in Path("report.html").read_text()
    project.cli("replay", result["id"])


async def test_large_attachments_outlast_compaction_a_new_execution_and_a_fork(project, kit):
    photos = [picture(900, 900, "JPEG", noise=seed, quality=95) for seed in range(4)]
    script = lambda request: call("read") if len(kit.model.requests) < 7 else "Done."  # noqa: E731
    tools = {"read": {"command": ["seq", "3000"], "effect": "read"}}
    agent = project.agent(tools, script, context_tokens=12_000, history_events=40)
    result = await agent.run("Look.", id=project.id, attachments=photos)
    assert sum(map(len, photos)) > 3_000_000
    assert "summary" in [receipt.role for receipt in result.model_receipts]
    assert len((await project.read(agent)).executions) > 1
    assert list(map(content, attachments_in(kit.model.requests[-1]["messages"]))) == photos
    await agent.fork(project.id, at=1)
    assert list(map(content, attachments_in(kit.model.requests[-1]["messages"]))) == photos


async def test_a_later_message_can_have_attachments_and_an_id_keeps_its_own(project, kit):
    agent = project.agent({}, ["One.", "Two."])
    await agent.run("Look.", id=project.id, attachments=[picture()])
    assert (await agent.run("Look.", id=project.id, attachments=[picture()])).output == "One."
    with pytest.raises(TimewardError, match="attachment"):
        await agent.run("Look.", id=project.id, attachments=[picture(9)])
    result = await agent.resume(project.id, "And this.", attachments=[picture(9)])
    for messages in (result.messages, kit.model.requests[-1]["messages"]):
        assert list(map(size, attachments_in(messages))) == [(8, 8), (9, 8)]


@pytest.mark.parametrize("then", ["start again", "cancel"])
async def test_a_run_whose_starter_died_never_goes_on_without_its_attachments(project, kit, monkeypatch, then):
    agent = project.agent({}, ["Done."])
    async with agent.worker():
        with monkeypatch.context() as patched:
            patched.setattr(starting, "send_attachments", lambda *_: asyncio.sleep(0))
            handle = await agent.start("Look.", id=project.id, attachments=[picture()])
        if then == "cancel":
            await handle.cancel()
            assert (await handle.result()).stop_reason == "cancelled"
            with pytest.raises(TimewardError, match="never arrived"):
                await agent.resume(project.id)
            await agent.resume(project.id, "Here.", attachments=[picture()])
        else:
            await agent.run("Look.", id=project.id, attachments=[picture()])
    [request] = kit.model.requests
    assert len(attachments_in(request["messages"])) == 1


async def test_a_run_that_was_ended_before_it_began_is_resumed_with_its_attachments(project, kit):
    agent = project.agent({}, ["Done."])
    await agent.start("Look.", id=project.id, attachments=[picture()])
    with runs.suppress_if_closed():
        await (await agent.hosting.connect()).client.get_workflow_handle(project.id).terminate()
    await agent.resume(project.id)
    assert len(attachments_in(kit.model.requests[0]["messages"])) == 1


@pytest.mark.parametrize(
    ("attachments", "keys", "cause"),
    [
        (["missing.png"], {}, "missing.png: No such file"),
        ([b"plain text"], {}, "neither a PDF nor an image"),
        ([picture()[:-20]], {}, "damaged"),
        ([b"%PDF-1.7 nothing more"], {}, "damaged"),
        ([pdf(password="x")], {}, "password"),
        ([pdf(101)], {}, "100 pages"),
        ([pdf(60)] * 2, {"context_tokens": 10**6}, "100 pages"),
        ([pdf() + b" " * 8_000_000], {}, "7.5 MB"),
        ([pdf(80)], {}, "room for 150,000"),
        ([picture()] * 16, {}, "limit of 15"),
        ([picture()], {"model": ["claude-sonnet-5-6", {"name": "openai:m", "takes": []}]}, "openai:m takes no images"),
        ([pdf()], {"model": "own:m"}, "own:m takes no PDFs"),
        ("a.png", {}, "must be a list"),
        ([5], {}, "a path or bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_attachment_that_cannot_be_shown_is_refused_before_the_run(project, attachments, keys, cause):
    providers = {"own": {"api": "openai-chat", "base_url": "http://127.0.0.1:9"}}
    agent = Agent(name=project.name, providers=providers, **keys)
    with pytest.raises(TimewardError, match=cause):
        await agent.run("Look.", attachments=attachments)
    assert await agent.runs() == []


@pytest.mark.parametrize("at_once", [False, True])
async def test_many_screenshots_are_scaled_and_old_ones_make_room(project, kit, at_once):
    for number in range(25):
        Path(f"{number}.png").write_bytes(picture(2560 if number == 3 else 10 + number, 10))
    calls = [call("read_file", path=f"{number}.png") for number in range(25)]
    script = [calls] if at_once else [[thinking("hm"), one] for one in calls]
    agent = project.agent(READ, [*script, "Done.", "Again."])
    result = await agent.run("Look.", id=project.id, attachments=[picture()])
    await agent.resume(project.id, "More.")
    assert kit.model.rejected == []
    assert len(results_in(result.messages)) == 25
    shown = [results_in(request["messages"]) for request in kit.model.requests]
    assert max(map(len, shown)) <= 19
    assert size(shown[-1][-1]) == (34, 10)
    assert len(attachments_in(kit.model.requests[-1]["messages"])) == 1


async def test_images_that_an_api_refuses_are_dropped_until_it_takes_the_rest(project, kit):
    Path("a.png").write_bytes(picture())

    def takes_two(request):
        if len(results_in(request["messages"])) > 2:
            return ApiError(400, "Too many images provided. This model supports up to 2 images.")
        return [call("read_file", path="a.png")] * 8 if len(request["messages"]) == 1 else "Done."

    result = await project.run(READ, takes_two)
    assert result.output == "Done."
    assert [len(results_in(request["messages"])) for request in kit.model.requests] == [0, 8, 4, 2]


async def test_a_model_that_takes_no_images_is_told_of_one(project, kit):
    Path("a.png").write_bytes(picture())
    await project.run(READ, [call("read_file", path="a.png"), "Done."], model={"name": "openai:m", "takes": []})
    assert "cannot take it" in kit.model.requests[-1]["messages"][-1]["content"]


async def test_a_long_pdf_is_read_in_pages(project):
    Path("long.pdf").write_bytes(pdf(130, password=""))
    pages = [{}, {"offset": 21, "limit": 2}, {"offset": 131}]
    result = await project.run(READ, [*(call("read_file", path="long.pdf", **one) for one in pages), "Done."])
    first, second = (PdfReader(io.BytesIO(content(block))) for block in results_in(result.messages))
    assert len(first.pages) == 20
    assert "offset=21" in texts(result)[0]
    assert [page.mediabox.width for page in second.pages] == [121, 122]
    assert results(result)[2]["is_error"]


@pytest.mark.parametrize("isolation", ["process", "inline"])
async def test_a_python_tool_returns_an_image_alone_or_among_other_values(kit, isolation):
    data = picture(12)

    @tool(isolation=isolation)
    def chart(alone: bool):
        return data if alone else {"title": "Sales", "chart": Image.new("L", (3000, 30))}

    script = [call("chart", alone=True), call("chart", alone=False), "Done."]
    result = await kit.agent(Agent([chart]), script).run("Draw.")
    assert list(map(size, results_in(result.messages))) == [(12, 8), (2000, 20)]
    assert "Sales" in texts(result)[1]


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture(40, 10, "JPEG", exif=exif)


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (turned(), (10, 40)),
        (picture(kind="JPEG", mode="CMYK"), (8, 8)),
        (picture(kind="TIFF", mode="I;16"), (8, 8)),
        (picture(kind="GIF", save_all=True, append_images=[Image.new("RGB", (8, 8), 9)]), (8, 8)),
        (picture(1, 9000), (1, 2000)),
        (picture(1900, 1900, noise=1), None),
    ],
    ids=["turned", "cmyk", "16 bits", "animated", "thin", "heavy"],
)
def test_an_image_is_put_into_a_form_that_every_api_takes(data, shown):
    block = show_file(data, name="", room=5_000_000).block
    image = Image.open(io.BytesIO(content(block)))
    assert image.size == (shown or image.size)
    assert block["source"]["media_type"] == Image.MIME[image.format]
    assert image.mode in ("RGB", "RGBA")
    assert not getattr(image, "is_animated", False)
    assert len(block["source"]["data"]) <= 1_500_000


def test_an_image_with_too_many_pixels_is_not_decoded():
    with pytest.raises(MediaError, match="pixels"):
        show_file(picture(20_000, 7000, mode="1"), name="", room=5_000_000)


def test_a_png_whose_only_fault_is_an_optional_chunk_is_shown():
    whole = picture()
    broken = whole[:33] + b"\0\0\0\3iCCPabc\0\0\0\0" + whole[33:]
    assert content(show_file(broken, name="", room=10_000).block) == whole
