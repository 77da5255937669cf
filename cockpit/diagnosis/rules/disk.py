import shutil

from cockpit.diagnosis.seen import Seen
from cockpit.runs.events import Alert
from cockpit.spec.devices import GIB


def check(seen: Seen) -> Alert | None:
    free = shutil.disk_usage(seen.run.folder).free
    newest = list(seen.run.checkpoints.complete().values())[-1:]
    size = sum(file.stat().st_size for checkpoint in newest for file in checkpoint.iterdir())
    if free >= max(3 * size, GIB):
        return None
    each = f", and a checkpoint takes {size / GIB:.2f} GiB" if size else ""
    return Alert("disk", f"The disk has {free / GIB:.2f} GiB left{each}. Free some space.", ["pause"])
