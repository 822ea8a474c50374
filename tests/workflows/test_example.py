import hashlib
import runpy
from pathlib import Path

from tickwatch.testing import run_jobs


def test_the_example_writes_its_manifest_only_after_approval(tmp_path, sqlite_url):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/checksums/checksums.py"))
    app, folder = example["app"], tmp_path / "files"
    app.configure(database=sqlite_url)
    folder.mkdir()
    (folder / "a.txt").write_bytes(b"a")
    job = example["manifest"].enqueue(folder)
    run_jobs(app)
    assert not (folder / "SHA256SUMS").exists()
    app.jobs.send(job.id, "approved")
    run_jobs(app)
    app.close()
    assert (folder / "SHA256SUMS").read_text() == f"{hashlib.sha256(b'a').hexdigest()}  a.txt\n"
