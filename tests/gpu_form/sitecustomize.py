"""Check the GPU form of the graphs of an example, or of a page of the docs, when it ends."""

import atexit
import os
import sys
import traceback
from pathlib import Path


def check(recorder):
    try:
        recorder.check()
    except AssertionError:
        traceback.print_exc()
        os._exit(1)  # An exit hook has no other way to fail the program.


scripts = [Path(argument) for argument in sys.orig_argv[1:] if argument.endswith(".py")]
if any(script.parent.name == "examples" or script.name == "page.py" for script in scripts):
    import gpu_form

    atexit.register(check, gpu_form.Recorder())
