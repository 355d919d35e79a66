"""Hits one growing study with seeded faults, on real Ray processes. Needs Linux, and root for the small disk.

After each fault the same command runs again. Then no finished trial may be lost or changed, no evaluation may stand
twice, the count of trials must be the budget's, every file must open, and no process may be left.

Other faults cut a stored file of a small study, or flip a byte of it. The study must then end with its result, or
refuse and delete nothing.

Last, `train` and `tune` are killed, and meet a full disk, at each of their writes in turn. The folder must then give
the old model, the new one or a refusal, and the same command must end with the new one. And a store refuses
the writes of a study, from each one on. The same command must then end with every finished trial, and run none of them
again. `--writes` runs only these two parts.
"""

import argparse
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from pathlib import Path
from random import Random
from signal import SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM

import torch
from common import print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import damage
import faults
import stores
import writes
from lab import Lab

FAULTS: dict[str, Callable[..., None]] = {
    "SIGKILL": partial(faults.signal_driver, number=SIGKILL),
    "SIGTERM": partial(faults.signal_driver, number=SIGTERM),
    "SIGINT to the process group of a local Ray": partial(faults.signal_driver, number=SIGINT, group=True, local=True),
    "SIGHUP to the process group of a local Ray": partial(faults.signal_driver, number=SIGHUP, group=True, local=True),
    "SIGTERM while a local Ray starts": partial(faults.signal_driver, number=SIGTERM, local=True, early=True),
    "SIGINT while a worker starts": partial(faults.signal_driver, number=SIGINT, early=True),
    "SIGKILL while a local Ray starts": partial(faults.signal_driver, number=SIGKILL, local=True, early=True),
    "a worker is killed": faults.kill_worker,
    "a node is removed": faults.remove_node,
    "the disk fills up": faults.fill_disk,
    "a model hangs": faults.hang,
    "a worker leaks memory": faults.leak,
    "one of a trial's processes is killed": faults.lose_process,
    "one of a trial's processes is stopped": partial(faults.lose_process, number=SIGSTOP),
    "SIGINT to `msvr train`": faults.interrupt_train,
    "SIGKILL to `msvr train`": partial(faults.interrupt_train, number=SIGKILL),
    "a process of `msvr train` is killed": partial(faults.interrupt_train, number=SIGKILL, processes=2, whom="process"),
}
DAMAGES = {f"{how}: `{pattern}`": (pattern, how) for pattern in damage.FILES for how in ("cut", "flip")}
#: A damage takes a second and the others half a minute, so it comes round twice as often.
KINDS = [*DAMAGES, *FAULTS, *DAMAGES]


def at_each_write() -> bool:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for command, fault in product(writes.COMMANDS, writes.FAULTS):
            target = writes.Target(Path(tempfile.mkdtemp(dir=scratch)), command)
            left: Counter[str] = Counter()
            for number in range(len(target.writes)):
                try:
                    left[target.hit(number, fault)] += 1
                except Exception:
                    left["wrong"] += 1
                    print(f"{command}: {fault} at {target.writes[number]}: {traceback.format_exc()}", file=sys.stderr)
            rows.append((command, fault, *map(str, (left.total(), *(left[key] for key in writes.OUTCOMES)))))
    print_table(("command", "fault", "writes", *writes.OUTCOMES), rows)
    return all(row[-1] == "0" for row in rows)


def at_each_upload() -> bool:
    endings: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(stores.count_writes(Path(scratch))):
            try:
                endings[stores.hit(Path(scratch), number)] += 1
            except Exception:
                endings["wrong"] += 1
                print(f"a store that refuses from write {number} on: {traceback.format_exc()}", file=sys.stderr)
    print_table(("when the store refused", "writes"), ((ending, str(count)) for ending, count in endings.items()))
    return "wrong" not in endings


def seeded_faults(numbers: Iterable[int], seed: int) -> bool:
    tried: Counter[str] = Counter()
    passed: Counter[str] = Counter()
    with Lab() as lab, tempfile.TemporaryDirectory() as scratch, faults.small_disk(Path(scratch)) as disk:
        lab.head(cpus=1)
        subject, stored = None, damage.Stored(lab.root)
        for number in numbers:
            name, random = KINDS[number % len(KINDS)], Random(f"{seed} {number}")
            subject = subject or faults.Subject(lab, lab.root / str(number), out=disk / str(number))
            subject.recovers_on_ray = True
            tried[name] += 1
            try:
                stored.hit(*DAMAGES[name], random) if name in DAMAGES else FAULTS[name](subject, random)
                passed[name] += 1
                print(f"{number}: {name}: ok", file=sys.stderr)
            except Exception:
                print(f"{number}: {name}: {traceback.format_exc()}", file=sys.stderr)
                shutil.rmtree(subject.out, ignore_errors=True)  # so that one failure counts once
                subject = None
            lab.end(keep=1)
    print_table(("fault", "runs", "passed"), ((name, str(tried[name]), str(passed[name])) for name in tried))
    return passed == tried


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", type=int, nargs="*", default=[], help="the faults to run; default: 0 to 105")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--writes", action="store_true", help="only the faults at each write; needs no Ray or root")
    options = parser.parse_args()
    torch.set_num_threads(1)  # a fork of a process with threads can hang
    passed = []
    if not options.writes:
        passed.append(seeded_faults(options.numbers or range(106), options.seed))
    if not options.numbers:
        passed += [at_each_write(), at_each_upload()]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
