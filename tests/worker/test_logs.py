from tests.support.waiting import wait_until
from tickwatch import Worker


def test_prints_logging_and_subprocess_output_are_stored_in_order_and_passed_on(define, capsys):
    m = define("""
        @app.task
        def talk():
            print("one")
            subprocess.run(["echo", "two"])
            print("three \\0 \\ud800", file=sys.stderr)
            os.write(2, b"four \\xff\\n")
            logging.getLogger("mine").info("five")
    """)
    [job] = Worker(m.app).execute(["talk"])
    assert [line.split()[-1] for line in m.app.jobs.log(job.id).splitlines()] == [
        "one",
        "two",
        "\\ud800",
        "\ufffd",
        "five",
    ]
    assert capsys.readouterr().out == "one\ntwo\n"


def test_output_lands_in_the_job_that_wrote_it_even_in_batches_and_side_by_side(define):
    m = define("""
        @app.task
        def quick(n: int):
            if n % 50 == 0:
                os.write(1, f"{n}\\n".encode())

        @app.task
        async def chatty(n: int):
            print(n)
            await (await asyncio.create_subprocess_exec("echo", str(n))).wait()
            await asyncio.to_thread(print, n)
    """)
    quick, chatty = (
        m.quick.enqueue_many({"n": n} for n in range(600)),
        m.chatty.enqueue_many({"n": n} for n in range(10)),
    )
    Worker(m.app).execute()
    assert [m.app.jobs.log(job.id) for job in quick] == [f"{n}\n" * (n % 50 == 0) for n in range(600)]
    assert [m.app.jobs.log(job.id).split() for job in chatty] == [[str(n)] * 3 for n in range(10)]


def test_a_long_log_keeps_its_head_and_tail_can_be_followed_and_survives_a_kill(define):
    m = define("""
        @app.task(max_attempts=1)
        def flood():
            print("first", "x" * 3_000_000, "so far")
            until("go")
            print("last")
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    job = m.flood.enqueue()
    with Worker(m.app):
        wait_until(lambda: m.app.jobs.log(job.id).endswith("so far\n"))
        (m.HERE / "go").touch()
        assert m.app.jobs.wait(job.id, 30).state == "failed"
    log = m.app.jobs.log(job.id)
    assert (log[:5], log[-5:], "bytes left out" in log, len(log) < 70_000) == ("first", "last\n", True, True)
