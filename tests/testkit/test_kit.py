import anthropic
import openai
import pytest

from support import sh, story
from timeward.testkit import TIMEOUT, ScriptedModel, assert_well_formed, call, thinking

USER = {"role": "user", "content": "Hello."}
ASKS = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "t", "input": {}}]}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "fine"}


def answers(*blocks):
    return {"role": "user", "content": list(blocks)}


@pytest.mark.parametrize(
    "messages",
    [
        [USER, ASKS, USER],
        [answers(RESULT)],
        [USER, ASKS, answers({"type": "text", "text": "first"}, RESULT)],
        [USER, ASKS, answers(RESULT), ASKS, answers(RESULT)],
        [USER, ASKS, answers({**RESULT, "content": "", "is_error": True})],
        [USER, ASKS, answers({**RESULT, "extra": 1})],
        [{"role": "user", "content": " "}],
        [answers()],
    ],
)
def test_what_the_api_rejects_is_rejected(messages):
    with pytest.raises(AssertionError):
        assert_well_formed(messages)
    with (
        ScriptedModel(["Hi."]) as model,
        anthropic.Anthropic(**model.client_options["anthropic"]) as client,
        pytest.raises(anthropic.BadRequestError),
    ):
        client.messages.create(model="m", max_tokens=9, messages=messages, stream=True)


def test_the_sdks_own_stream_readers_take_a_scripted_reply_and_thinking_is_bound_to_its_prefix():
    with ScriptedModel(lambda _: [thinking("hm"), "Two words.", call("t", n=1)]) as model:
        with (
            openai.OpenAI(**model.client_options["openai"]) as client,
            client.chat.completions.stream(model="m", messages=[USER]) as s,
        ):
            assert s.get_final_completion().choices[0].message.content == "Two words."
        with anthropic.Anthropic(**model.client_options["anthropic"]) as client:
            with client.messages.stream(model="m", max_tokens=9, messages=[USER]) as stream:
                reply = [block.to_dict() for block in stream.get_final_message().content]
            assert (reply[1]["text"], reply[2]["input"]) == ("Two words.", {"n": 1})
            later = [USER, {"role": "assistant", "content": reply}, answers({**RESULT, "tool_use_id": reply[2]["id"]})]
            with pytest.raises(anthropic.BadRequestError, match="thinking"):
                client.messages.create(model="m", max_tokens=9, system="New.", messages=later, stream=True)


async def test_an_hour_long_deadline_fires_at_once_and_the_configured_server_is_not_touched(project, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", "127.0.0.1:9")
    result = await project.run({"slow": sh("touch ran", timeout="50m")}, [call("slow"), "Done."], {"slow": TIMEOUT})
    assert (story(result), result.receipts[0].duration_ms, project.lines("ran")) == (
        [("slow", "timeout", "report")],
        3_000_000,
        [],
    )
