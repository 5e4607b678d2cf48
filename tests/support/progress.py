"""A Progress that keeps what a job told it."""

from contextlib import nullcontext

import demur


class Listener(demur.Progress):
    def __init__(self):
        self.notes, self.warnings, self.titles, self.steps_left = [], [], [], {}

    def note(self, message):
        self.notes.append(message)

    def warn(self, message):
        self.warnings.append(message)

    def table(self, title, header, rows, note=""):
        self.titles.append(title)

    def steps(self, title, total, *, done=0):
        self.steps_left[title] = total - done

        def advance(steps):
            self.steps_left[title] -= steps

        return nullcontext(advance)
