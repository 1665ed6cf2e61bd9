import pytest

from timeward import Agent, TimewardError, read_file

PROVIDERS = {"deepseek": {"api": "openai-chat", "base_url": "http://127.0.0.1:9", "key": "DEEPSEEK_API_KEY"}}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"thinking": "enabled", "model": "claude-haiku-4-5"}, "needs budget_tokens"),
        ({"thinking": {"type": "enabled", "budget_tokens": 5000}, "max_tokens": 5000, "model": "m"}, "less than"),
        ({"thinking": "disabled"}, "always thinks"),
        ({"thinking": "adaptiv"}, 'did you mean "adaptive"'),
        ({"thinking": "adaptive", "model": "openai:m"}, "only Claude"),
        ({"model": ["claude-sonnet-5-6", {"name": "deepseek:m", "thinking": "adaptive"}]}, "only Claude"),
        (
            {"effort": "high", "model": ["claude-sonnet-5-6", "claude-haiku-4-5"]},
            "haiku-4-5: this model takes no effort",
        ),
        ({"effort": "high", "model": "bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0"}, "takes no effort"),
        ({"effort": "minimal"}, 'no "minimal"'),
        ({"effort": "huge", "model": "openai:m"}, 'no "huge"'),
        ({"max_tokens": 200_000}, "at most 128,000"),
        ({"model": "deepsek:m"}, 'did you mean "deepseek"'),
        ({"model": "openai:"}, "names no model"),
        ({"model": []}, "empty"),
        ({"model": [{"name": "m", "efort": "low"}]}, 'did you mean "effort"'),
        ({"model": ["m", {"name": "m", "effort": "low"}]}, "twice"),
        ({"model": "openai-chat:gpt-6"}, "openai-responses:gpt-6"),
        ({"providers": {"x": {"api": "openai-chat"}}}, "base_url"),
        ({"providers": {"x": {"api": "openai-chat", "base_url": "example.com"}}}, "whole URL"),
        ({"providers": {"x": {**PROVIDERS["deepseek"], "key": "sk-4f9a1b"}}}, "name of the variable"),
    ],
)
def test_an_option_that_cannot_work_is_a_load_error(keys, cause):
    with pytest.raises(TimewardError) as refusal:
        Agent([read_file], **{"providers": PROVIDERS, **keys})
    assert cause in str(refusal.value)
    assert "sk-4f9a1b" not in str(refusal.value)


def test_a_name_with_a_colon_is_a_models_only_on_a_server_of_ones_own(monkeypatch):
    assert Agent(model="llama3:8b").definition.manifest.spec_of("llama3:8b").name == "llama3:8b"
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    with pytest.raises(TimewardError, match='no provider "llama3"'):
        Agent(model="llama3:8b")


def test_a_models_own_options_beat_the_agents():
    models = [{"name": "claude-sonnet-5-6", "effort": "HIGH"}, "claude-haiku-4-5", "DeepSeek:m"]
    manifest = Agent(providers=PROVIDERS, model=models, max_tokens=900).definition.manifest
    specs = list(map(manifest.spec_of, manifest.models))
    assert [spec.options.get("effort") for spec in specs] == ["high", None, None]
    assert [spec.options["max_tokens"] for spec in specs] == [900] * 3
    assert specs[2].provider == "deepseek"
