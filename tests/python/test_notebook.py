"""Runs a notebook in a Jupyter kernel, and opens its report in Chromium."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import pytest
from conftest import ROOT, read_episodes, skip_if_sanitized
from nbclient import NotebookClient

CELLS = [
    """
import dqn, gymnasium, numpy, pandas

class WalkEnv(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(6), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position = max(0, self.position + 2 * int(action) - 1)
        return self.position, -1.0, self.position == 5, False, {}

env = gymnasium.wrappers.TimeLimit(WalkEnv(), 30)
""",
    "dqn.train(env, steps=10**8, out='run')",
    """
stopped = dqn.Run('run').summary
run = dqn.resume('run', env, steps=stopped['steps'] + 5000)
print(stopped['status'], run.summary['status'], run.summary['eval_return'], end=' ')
print(run.policy.predict(3)[0])
""",
    "run",
    "dqn.train(WalkEnv, env_wrappers='TimeLimit(30)', envs=2, steps=6000).summary['eval_return']",
]


@pytest.mark.multi_cpu
@skip_if_sanitized
def test_notebook_trains_interrupts_resumes_and_displays_report(tmp_path, browser):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    client = NotebookClient(notebook, allow_errors=True, timeout=300)

    async def interrupt_kernel():
        while (
            not Path(tmp_path, "run/episodes.csv").exists()
            or len(read_episodes(tmp_path / "run")) < 300
        ):
            await asyncio.sleep(0.05)
        await client.km.interrupt_kernel()

    async def execute_notebook():
        environment = os.environ | {"PYTHONPATH": str(ROOT / "src/python")}
        await asyncio.gather(
            client.async_execute(cwd=tmp_path, env=environment), interrupt_kernel()
        )

    # Playwright's event loop may already be running in this thread.
    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, execute_notebook()).result()
    definition_outputs, interrupt_outputs, resume_outputs, report_outputs, fork_outputs = (
        cell.outputs for cell in notebook.cells
    )
    assert definition_outputs == []
    assert interrupt_outputs[-1]["ename"] == "KeyboardInterrupt"
    text = "".join(output["text"] for output in resume_outputs)
    assert "100%|" in text and "stopped finished -5.0 1\n" in text
    assert fork_outputs[-1]["data"]["text/plain"] == "-5.0"

    page = browser.new_page()
    page.set_content(report_outputs[0]["data"]["text/html"])
    page.frame_locator("iframe").locator(".js-plotly-plot svg").first.wait_for()
    page.close()
