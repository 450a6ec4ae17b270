from conftest import Sandbox

STOP_AND_CLEAN_UP = """
    with jobend.job("nightly", db) as job:
        job.step("first", "INSERT INTO t VALUES ('kept')")
        try:
            job.step("fill", lambda db: db.execute("INSERT INTO t " + endless()))
        finally:
            job.cleanup()
            with db:
                db.execute("INSERT INTO t VALUES ('saved')")
"""


def test_apsw(sandbox: Sandbox) -> None:
    set_up = """
    import apsw
    db = jobend.load(apsw.Connection("test.db"))
    db.create_scalar_function("announce", announce)
    db.execute("CREATE TABLE t (x)")
    """
    assert "SQLSTATE 38E00" in sandbox.stop(set_up + STOP_AND_CLEAN_UP)
    assert sandbox.column() == ["kept", "saved"]


def test_sqlite3(sandbox: Sandbox) -> None:
    assert "SQLSTATE 38E00" in sandbox.stop("    db = connect()" + STOP_AND_CLEAN_UP)
    assert sandbox.column() == ["kept", "saved"]


def test_sqlalchemy(sandbox: Sandbox) -> None:
    output = sandbox.stop("""
        from sqlalchemy import create_engine, text
        engine = create_engine("sqlite:///test.db", creator=connect)
        with jobend.job("nightly"), engine.begin() as db:
            db.execute(text("INSERT INTO t VALUES (1)"))
            db.execute(text(endless()))
    """)
    assert output == "jobend: SQLSTATE 38E00: controlled end requested (SIGTERM)\n"
    assert sandbox.column() == []


def test_a_stop_outside_a_block_can_be_translated(sandbox: Sandbox) -> None:
    sandbox.stop("""
        db = connect()
        db.execute("SELECT job_listen()")
        try:
            db.execute(endless())
        except sqlite3.Error as error:
            raise jobend.translate(error)
    """)


def test_connect_leaves_other_connections_alone(sandbox: Sandbox) -> None:
    output = sandbox.run("""
        assert os.path.exists(jobend.loadable_path())
        for db in [jobend.load(jobend.connect(":memory:")), sqlite3.connect(":memory:")]:
            print(db.execute("SELECT count(*) FROM pragma_function_list WHERE name = 'isjobend'").fetchone())
    """)  # noqa: E501
    assert output == "(1,)\n(0,)\n"


def test_a_bad_variable_is_named(sandbox: Sandbox) -> None:
    sandbox.environment["JOBEND_GRACE"] = "soon"
    assert "JOBEND_GRACE: 'soon'" in sandbox.run("connect()", exits=1)


def test_loading_leaves_the_programs_own_switch_as_it_was(sandbox: Sandbox) -> None:
    output = sandbox.run("""
        import apsw
        for is_on in (True, False):
            db = apsw.Connection(":memory:")
            db.enable_load_extension(is_on)
            try:
                jobend.load(db).load_extension("missing")
            except apsw.Error as error:
                print("not authorized" in str(error))
    """)
    assert output == "False\nTrue\n"
