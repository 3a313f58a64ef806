from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info

from halfstar.kernels.blas import limit_blas_threads


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def get_limited_thread_counts():
    with limit_blas_threads():
        return get_blas_thread_counts()


def test_blas_is_limited_to_one_thread_from_any_thread():
    assert get_limited_thread_counts() == {1}
    default_counts = get_blas_thread_counts()
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(get_limited_thread_counts).result() == {1}
    assert get_blas_thread_counts() == default_counts
