"""Profiles that start, stop and are read on several threads, beside collections and forks."""

import pytest


@pytest.mark.unsanitized("its quarantine can be locked in the child", under="address")
def test_a_child_does_not_hang_if_another_thread_was_starting_a_profile(run_python):
    """On free-threaded Python, a thread that waits a millisecond for an object's lock is handed it
    while it sleeps, and a fork copies the object locked. A crowded processor makes it wait."""
    process = run_python("""
        import hashlib, os, select, signal, threading, mxstore

        def profile():
            with mxstore.profile():
                pass

        def repeat(work):
            while not done:
                work()

        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        done, text, hung = False, bytes(1 << 20), 0
        profile()
        threads = [
            threading.Thread(target=repeat, args=[work])
            for work in (profile, profile, lambda: hashlib.sha256(text))
        ]
        for thread in threads:
            thread.start()
        for _ in range(60):
            reading, writing = os.pipe()
            if (pid := os.fork()) == 0:
                os.write(writing, b"alive")
                os._exit(0)
            hung = not select.select([reading], [], [], 30)[0]
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            if hung:
                break
        done = True
        print("hung" if hung else "all alive")
    """)
    assert process.stdout == "all alive\n"


def test_reading_a_profile_does_not_block_a_collection_or_lose_a_block(run_python):
    process = run_python("""
        import gc, threading, mxstore

        def allocate():
            kept.extend([mxstore.alloc(100) for _ in range(20_000)][::100])

        kept, threads = [], [threading.Thread(target=allocate) for _ in range(3)]
        gc.set_threshold(50)
        with mxstore.profile() as p:
            for thread in threads:
                thread.start()
            while any(thread.is_alive() for thread in threads):
                live = p.live()
                assert live.nbytes == 100 * sum(site.count for site in live.sites)
        print(p.live().nbytes)
    """)
    assert process.stdout == f"{3 * 200 * 100}\n"


def test_a_profile_leaves_no_thread_behind(run_python):
    """`threading` does not list them, so the fault sweep would not notice."""
    run_python("""
        import _thread, mxstore
        from waiting import eventually

        with mxstore.profile():
            assert _thread._count() == 2
        assert eventually(lambda: _thread._count() == 0)
    """)


@pytest.mark.unsanitized("a sanitizer's frames are larger")
def test_a_thread_with_a_small_stack_can_read_and_save_a_profile(run_python, tmp_path):
    process = run_python(f"""
        import threading, numpy as np, mxstore

        def read():
            profile.save({str(tmp_path / "job.mxprof")!r})
            print(profile.live().nbytes)

        threading.stack_size(128 << 10)
        with mxstore.profile() as profile:
            kept = np.empty(1000)
            thread = threading.Thread(target=read)
            thread.start()
            thread.join()
    """)
    assert process.stdout == "8000\n"
