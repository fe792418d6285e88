"""One target under atheris: python -m fuzz.engine NAME [libFuzzer's arguments]"""

import random
import sys
import time

import atheris
from fuzz import harness, mutator

_SHARE_STRETCHED = 0.25


class Engine:
    def __init__(self, target):
        self._target = target
        self._json = mutator.JsonMutator(target)
        self._began = time.monotonic()
        self._stretching = 0

    def run(self, data):
        began = time.monotonic()
        harness.run_timed(self._target.check, data)
        if harness.is_stretched(data):
            self._stretching += time.monotonic() - began

    def mutate(self, data, most, seed):
        chance, data = random.Random(seed), mutator.without_stretch(data)
        # One stretched input costs as much as hundreds of others.
        if self._stretching < _SHARE_STRETCHED * (time.monotonic() - self._began):
            return mutator.with_stretch(data, self._target.words, chance)[:most]
        edited = self._json.mutate(data, chance, atheris.Mutate) if chance.random() < 0.8 else None
        return (edited or atheris.Mutate(data, most))[:most]


def main():
    name, *options = sys.argv[1:]
    with atheris.instrument_imports(include=["simlease"]):
        engine = Engine(harness.load(name))
    atheris.Setup([sys.argv[0], *options], engine.run, custom_mutator=engine.mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
