import pytest
import torch


@pytest.fixture(autouse=True)
def usual_thread_count():
    """A run sets torch's thread count for the whole process, which would slow the tests after it."""
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
