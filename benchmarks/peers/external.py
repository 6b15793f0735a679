"""Peers that need an interpreter of their own: glmnet in R, and adelie on NumPy 1.

Each is a child process that first prints its version, and then takes three steps for each path:
load, solve and save. A line on its input starts a step and a line on its output ends it. Only the
second step is timed.
"""

import atexit
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.stopwatch import OutOfTime, paused


class Interpreter:
    def __init__(self, program, script):
        self.command = [shutil.which(program), Path(__file__).with_name(script)]
        self.process = self.version = None
        atexit.register(self.stop)

    def __call__(self, problem, tolerance, *, logistic=False):
        header = [*problem.X.shape, len(problem.l1), tolerance, logistic]
        p, k = header[1:3]
        with tempfile.NamedTemporaryFile() as file:
            with paused():
                self.start()
                for array in (header, problem.columns.T, *problem.arrays[1:]):
                    np.asarray(array, float).tofile(file)
                self.step(file.name)
            try:
                self.step("solve")
            except OutOfTime:
                self.stop()
                raise
            with paused():
                self.step("save")
                # A solver that gives up returns a shorter path.
                path, saved = np.full((k, p + 1), np.nan), np.fromfile(file.name)
                path.flat[: len(saved)] = saved
                file.close()
        return path[:, :-1], path[:, -1]

    def start(self):
        if self.process is None and self.command[0] is not None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, text=True)
            self.version = self.process.stdout.readline().strip()
        if not self.version:
            self.stop()
            raise ModuleNotFoundError(self.command[1].name)

    def step(self, line):
        print(line, file=self.process.stdin, flush=True)
        if not self.process.stdout.readline():
            self.stop()
            raise ChildProcessError(f"{self.command[1].name} has stopped.")

    def stop(self):
        if self.process is not None:
            with self.process:
                self.process.kill()
            self.process = None


THRESHOLDS = (1e-10, 1e-12, 1e-14, 1e-16, 1e-18, 1e-20)

glmnet = Interpreter("Rscript", "run_glmnet.R")
adelie = Interpreter(os.environ.get("ADELIE_PYTHON", ""), "run_adelie.py")
