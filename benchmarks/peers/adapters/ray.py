"""Ray Core, without the dashboard."""

import functools
import os

import tasks

from . import WORKERS, BasePool, write

VENV = PACKAGE = "ray"


def prepare():
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any OS: use loopback, skip address discovery
    )
    # Even with usage stats off, Ray asks cloud metadata services where it is, unless this file says.
    write(os.path.expanduser("~/ray_bootstrap_config.yaml"), "provider: {type: local}\n")


@functools.cache
def remote(function):
    import ray

    return ray.remote(function)


def tree(depth):
    import ray

    return 1 + sum(ray.get([remote(tree).remote(depth - 1) for _ in range(tasks.FANOUT)])) if depth else 1


class Pool(BasePool):
    def start(self):
        import ray

        self.gather = self.result = ray.get
        self.put = ray.put
        return ray.init(
            address="local", num_cpus=WORKERS, include_dashboard=False, _node_ip_address="127.0.0.1"
        )

    def submit(self, function, *args):
        return remote(function).remote(*args)

    def map(self, function, items):
        return self.gather(self.submit_all(function, items))

    def nested(self, depth):
        return self.result(self.submit(tree, depth))
