from sos_exec.engine.loop import Loop
from sos_exec.engine.worker_handle import Sent, WorkerHandle


def test_a_patient_batch_does_not_put_off_the_checks_of_the_next(monkeypatch):
    """A worker has one timer, so a later call's timeout would wait for it."""
    loop, timers, descriptors = Loop(), [], []
    monkeypatch.setattr(loop, "call_later", lambda *timer: timers.append(timer))
    worker = WorkerHandle(1, True, loop, print, lambda message, blobs: descriptors.extend(blobs))
    worker.run(Sent(1, 2, solitary=False, timeout=None, memory=0, patience=1200), ())
    timers.pop()[1]()
    [(seconds, _)] = timers
    worker.discard()
    loop.close()
    assert seconds < 1
