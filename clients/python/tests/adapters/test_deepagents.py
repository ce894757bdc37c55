"""LangChain's own tests of a sandbox, and a deep agent with a mock model."""

import asyncio
import uuid
from pathlib import Path

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests
from sandpen import Sandbox
from sandpen.adapters.deepagents import SandpenBackend

# These ask for what deepagents no longer does in any sandbox: now a write replaces a file, and a glob gives the
# absolute paths of files alone.
OUTDATED = """test_write_existing_file_fails test_glob test_glob_basic_pattern test_glob_with_directories
test_glob_hidden_files_explicitly test_glob_with_character_class test_glob_with_question_mark""".split()


class TestStandard(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, home_for_shared_fixtures):
        with Sandbox(["--env", f"PATH=/usr/bin:/bin:{Path.cwd()}"]) as sandbox:
            sandbox.run("ln -s /usr/bin/python3 python")
            yield SandpenBackend(sandbox)

    @pytest.fixture(autouse=True)
    def outdated(self, request):
        if request.node.name in OUTDATED:
            request.applymarker(pytest.mark.xfail(reason="outdated", raises=AssertionError, strict=True))


def test_a_glob_finds_temp_files_under_the_name_that_it_was_given():
    with Sandbox(["--backend", "landlock"]) as sandbox:
        backend, folder = SandpenBackend(sandbox), f"/tmp/{uuid.uuid4()}"
        backend.write(f"{folder}/below/file", "")
        for found in [backend.glob("**/*", folder), asyncio.run(backend.aglob("**/*", folder))]:
            assert [match["path"] for match in found.matches] == [f"{folder}/below/file"]


class Model(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


@pytest.mark.parametrize("is_async", [False, True])
def test_an_agents_commands_and_file_tools_are_confined(home, is_async):
    (home / "private").write_text("my diary")
    notes = str(home / "app/notes")
    calls = [
        ("write_file", {"file_path": notes, "content": "one\n"}),
        ("edit_file", {"file_path": notes, "old_string": "one", "new_string": "two"}),
        ("read_file", {"file_path": notes}),
        ("glob", {"pattern": "not*", "path": str(home / "app")}),
        ("execute", {"command": "cat notes; touch ../other/new"}),
        ("read_file", {"file_path": str(home / "private")}),
        ("write_file", {"file_path": str(home / "other/new"), "content": "x"}),
    ]
    turns = [
        AIMessage("", tool_calls=[{"id": str(id), "name": name, "args": args}]) for id, (name, args) in enumerate(calls)
    ]
    with Sandbox() as sandbox:
        agent = create_deep_agent(Model(messages=iter([*turns, "done"])), backend=SandpenBackend(sandbox))
        task = {"messages": [("user", "Go.")]}
        messages = (asyncio.run(agent.ainvoke(task)) if is_async else agent.invoke(task))["messages"]
    _, _, read, found, ran, unread, unwritten = [message.text for message in messages if message.type == "tool"]
    assert "two" in read and notes in found and ran.startswith("two\n") and "sandpen: denied writing" in ran
    assert "my diary" not in unread and "--read" in unread
    assert "--write" in unwritten and not (home / "other/new").exists()
