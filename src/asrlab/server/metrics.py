"""The figures that `/metrics` gives to Prometheus. None holds anything that a client has sent."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64)


class Metrics:
    """One server's metrics. The label `kind` is `requests` or `streams`."""

    def __init__(self) -> None:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.registry = registry
        self.responses = Counter(
            "asrlab_responses", "Finished requests.", ["path", "status"], registry=registry
        )
        self.response_seconds = Histogram(
            "asrlab_response_seconds",
            "Time from a request's headers to the end of its response.",
            ["path"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.reply_seconds = Histogram(
            "asrlab_reply_seconds",
            "Time from reading a stream's message to its reply.",
            buckets=_SECONDS,
            registry=registry,
        )
        self.audio_seconds = Counter(
            "asrlab_audio_seconds", "Audio that was transcribed.", ["kind"], registry=registry
        )
        self.active = Gauge(
            "asrlab_active", "Requests in hand, and open streams.", ["kind"], registry=registry
        )
        self.batch_size = Histogram(
            "asrlab_batch_size",
            "Requests or streams that were decoded together.",
            ["kind"],
            buckets=_BATCH_SIZES,
            registry=registry,
        )
