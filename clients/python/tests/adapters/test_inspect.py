"""Inspect's own checks of a sandbox, and an eval with its mock model."""

import os

import pytest
import pytest_asyncio
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import SandboxEnvironmentSpec, SandboxUserUnsupportedError
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from sandpen.adapters.inspect import SandpenConfig, SandpenEnvironment

ADD_ACCOUNTS = ["test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"]


@pytest_asyncio.fixture
async def sandbox_env(request, home):
    if request.node.originalname in ADD_ACCOUNTS:
        reason = "a sandbox has one user, and can't add another"
        request.applymarker(
            pytest.mark.xfail(reason=reason, raises=(SandboxUserUnsupportedError, AssertionError), strict=True)
        )
    environments = await SandpenEnvironment.sample_init("check", None, {})
    yield environments["default"]
    await SandpenEnvironment.sample_cleanup("check", None, environments, False)


def test_an_eval_runs_its_tools_confined_and_leaves_no_workspace(home):
    for name in ["other/given", "private"]:
        (home / name).write_text(f"content of {name}\n")
    lines = ["pwd", f"cat task {home}/other/given", f"cat {home}/private", "mkdir -m 0 closed"]
    calls = [ModelOutput.for_tool_call("mock", "bash", {"command": line}) for line in lines]
    outputs = [*calls, ModelOutput.from_content("mock", "done")]
    for output in outputs:
        # Otherwise the mock downloads a tokenizer to count with.
        output.usage = ModelUsage()
    task = Task(
        dataset=[Sample("Go.", files={"task": "the task\n"})],
        solver=[use_tools(bash()), generate()],
        sandbox=SandboxEnvironmentSpec("sandpen", SandpenConfig(flags=("--read", str(home / "other")))),
    )
    (log,) = eval(task, get_model("mockllm/model", custom_outputs=outputs), display="none", log_dir=str(home / "logs"))
    assert log.status == "success", log.error
    folder, allowed, denied, _ = [message.text for message in log.samples[0].messages if message.role == "tool"]
    assert allowed == "the task\ncontent of other/given\n"
    assert "content of" not in denied and "sandpen: " in denied and "--read" in denied
    assert "sandpen-workspace-" in folder and not os.path.exists(folder.strip())
