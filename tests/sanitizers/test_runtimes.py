"""The runtimes are new enough to hold their allocators' locks across fork."""


def test_a_child_can_allocate_when_it_was_forked_beside_a_thread_that_does(run_python):
    # Nothing is freed, so the allocator maps more all the time, and does so under its lock.
    code = """
        import ctypes, os, signal, threading

        libc = ctypes.CDLL(None)  # Its calls drop the GIL, so a fork can come during one.
        wanted = threading.Semaphore(0)

        def allocate():
            for _ in range(50):
                libc.malloc(50_000)

        def allocate_on_request():
            while wanted.acquire():
                allocate()

        threading.Thread(target=allocate_on_request, daemon=True).start()
        for count in range(100):
            wanted.release()
            libc.usleep(count * 5)
            if os.fork() == 0:
                signal.alarm(60)
                allocate()
                os._exit(0)
            assert os.wait()[1] == 0, f"child {count} hung"
        print(count + 1)
    """
    assert run_python(code).stdout == "100\n"
