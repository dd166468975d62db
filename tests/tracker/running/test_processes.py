from contextlib import closing

from covertrack.tracker.running.processes import Processes


def test_a_jobs_file_goes_once_no_task_needs_it():
    with closing(Processes()) as processes:
        job = processes.pack(abs)
        path = job.path
        assert processes.run(job, -2, None) == 2
        assert path.exists()
        del job
        assert not path.exists()
