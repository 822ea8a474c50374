import importlib
import inspect
import sys

import uvloop

peer, command, *args = sys.argv[1:]
result = getattr(importlib.import_module(f"benchmarks.peers.with_{peer}"), command)(*args)
print(uvloop.run(result) if inspect.iscoroutine(result) else result)
