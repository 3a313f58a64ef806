"""Run a command, then print its duration and peak memory as JSON on the last line of standard error."""

import json
import os
import sys
import time

start_time = time.perf_counter()
process_id = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
_, wait_status, resource_usage = os.wait4(process_id, 0)
measurements = {"seconds": time.perf_counter() - start_time, "peak_gigabytes": resource_usage.ru_maxrss * 1024 / 1e9}
print(json.dumps(measurements), file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(wait_status))
