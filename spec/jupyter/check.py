"""Checks the registered kernel with Jupyter's own conformance tests and client, and runs the tutorial notebook."""

import csv
import shutil
import signal
import tempfile
import time
import unittest
from pathlib import Path

import jupyter_kernel_test
import nbclient
import nbformat
from jupyter_client.manager import KernelManager

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"


class Conformance(jupyter_kernel_test.KernelTests):
    kernel_name = "mxlua"
    language_name = "lua"
    file_extension = ".lua"
    code_hello_world = 'print "hello, world"'
    code_stderr = 'io.stderr:write "oops"'
    code_generate_error = 'error "wrong"'
    completion_samples = ({"text": "mx.nd.zeros_l", "matches": {"zeros_like"}},)
    complete_code_samples = ("1 + 1", "local x = 1", "for i = 1, 2 do end", "?mx")
    incomplete_code_samples = ("for i = 1, 2 do", "f(1,", "x = [[text")
    invalid_code_samples = ("x = = 1",)
    code_execute_result = ({"code": "6 * 7", "result": "42"}, {"code": "'é' .. 1", "result": "é1"})
    code_display_data = (
        {"code": "mx.viz.plot{1, 2}:show()", "mime": "image/svg+xml"},
        {"code": "display(mx.io.Table{a = {1, 2}})", "mime": "text/html"},
    )
    code_history_pattern = "6 ? 7*"
    supported_history_operations = ("tail", "range", "search")
    code_inspect_sample = "mx.nd.dot"


class Lifetime(unittest.TestCase):
    def start(self, **settings):
        manager = KernelManager(kernel_name="mxlua", **settings)
        manager.start_kernel()
        client = manager.client()
        client.start_channels()
        client.wait_for_ready(timeout=60)
        self.addCleanup(client.stop_channels)
        self.addCleanup(lambda: manager.has_kernel and manager.shutdown_kernel(now=True))
        return manager, client

    def printed(self, client, code, **options):
        texts = []
        client.execute_interactive(
            code, timeout=60, output_hook=lambda m: texts.append(m["content"].get("text", "")), **options
        )
        return "".join(texts)

    def test_interrupts_and_restarts(self):
        manager, client = self.start()
        client.execute("local kept = 7 print 'running' while true do end")
        while client.get_iopub_msg(timeout=60)["msg_type"] != "stream":
            pass
        self.assertTrue(client.is_alive())
        manager.interrupt_kernel()
        self.assertEqual(client.get_shell_msg(timeout=60)["content"]["ename"], "interrupted")
        self.assertEqual(self.printed(client, "print(kept)"), "7\n")
        manager.restart_kernel()
        client.wait_for_ready(timeout=60)
        self.assertEqual(self.printed(client, "print(kept)"), "nil\n")

    def test_asks_for_input(self):
        _, client = self.start()
        text = self.printed(client, "print(io.read 'n' + 1)", allow_stdin=True, stdin_hook=lambda _: client.input("41"))
        self.assertEqual(text, "42\n")

    def test_other_transports(self):
        with tempfile.TemporaryDirectory() as folder:
            for settings in {"transport": "ipc", "ip": f"{folder}/k"}, {"transport_encryption": "required"}:
                self.assertEqual(self.printed(self.start(**settings)[1], "print(1)"), "1\n")

    def test_ends_cleanly_even_when_busy(self):
        manager, client = self.start()
        process = manager.provisioner.process
        client.execute("print 'running' while true do end")
        while client.get_iopub_msg(timeout=60)["msg_type"] != "stream":
            pass
        client.shutdown()
        self.assertEqual(process.wait(timeout=60), 0)

    def test_leaves_no_process_after_a_crash(self):
        manager, _ = self.start()
        process = manager.provisioner.process
        relay = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().strip()
        process.send_signal(signal.SIGKILL)
        status, deadline = Path(f"/proc/{relay}/status"), time.monotonic() + 60
        while status.exists() and "zombie" not in status.read_text():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.1)


class Tutorial(unittest.TestCase):
    def test_goes_from_a_table_to_saved_predictions(self):
        notebook = nbformat.read(SCRIPTS / "predict_from_table.ipynb", as_version=4)
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(SCRIPTS / "data", Path(folder) / "data")
            nbclient.execute(notebook, cwd=folder, timeout=600)
            with open(Path(folder) / "predictions/predictions.csv", newline="", encoding="utf-8-sig") as file:
                self.assertGreater(len(list(csv.DictReader(file))), 0)
        nbformat.validate(notebook)
        shown = {kind for cell in notebook.cells for out in cell.get("outputs", []) for kind in out.get("data", {})}
        self.assertLessEqual({"text/html", "image/svg+xml"}, shown)


if __name__ == "__main__":
    unittest.main()
