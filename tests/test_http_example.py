"""examples/serve.py, on loopback."""

import json
import runpy
import signal
import subprocess
import sys
import threading
from contextlib import closing
from copy import deepcopy
from http.client import HTTPConnection
from pathlib import Path

import pytest
from samples import get_fitted_model

import halfstar as hs

EXAMPLE_PATH = Path(__file__).parents[1] / "examples" / "serve.py"
TIMEOUT_SECONDS = 120


def send_request(port, path, body=None, **headers):
    headers = {"Content-Type": "application/json"} | {name.replace("_", "-"): value for name, value in headers.items()}
    with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)


@pytest.fixture(scope="module")
def model_and_port():
    model = deepcopy(get_fitted_model("sgd"))
    with runpy.run_path(str(EXAMPLE_PATH))["make_server"](model, port=0) as server:
        assert server.server_address[0] == "127.0.0.1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield model, server.server_address[1]
        server.shutdown()


def test_posted_ratings_change_predictions_and_recommendations(model_and_port):
    model, port = model_and_port
    assert send_request(port, "/predict?user=3&item=1&item=2") == (200, model.predict(3, [1, 2]).tolist())
    assert [row["item"] for row in send_request(port, "/recommend?among=1&among=2&exclude=1")[1]] == ["2"]
    _, recommendations = send_request(port, "/recommend?user=new&n=3")
    assert recommendations == [row._asdict() for row in model.recommend(n=3)]
    item = recommendations[0]["item"]
    assert send_request(port, "/ratings", json.dumps([{"user": "new", "item": item, "rating": 1}])) == (
        200,
        {"received": 1},
    )
    assert item not in [row["item"] for row in send_request(port, "/recommend?user=new")[1]]
    assert send_request(port, f"/predict?user=new&item={item}")[1][0] < recommendations[0]["prediction"]


@pytest.mark.parametrize(
    "body",
    [
        "{",
        '"ratings.csv"',
        '["ratings.csv"]',
        "[{}]",
        '[{"user": 1, "item": 2}]',
        '[{"user": 1, "item": 2, "rating": 9}]',
        '[{"user": 1, "item": 2, "rating": "good"}]',
        '[{"user": {"a": 1}, "item": [2], "rating": 3}]',
    ],
)
def test_invalid_ratings_return_400_and_leave_model_unchanged(model_and_port, body):
    model, port = model_and_port
    history = model._predictor.history
    count_before = history.committed_count
    status, response = send_request(port, "/ratings", body)
    assert status == 400 and response["error"]
    assert history.committed_count == count_before


def test_invalid_requests_return_client_error_status(model_and_port):
    port = model_and_port[1]
    assert [send_request(port, path)[0] for path in ("/", "/recommend?n=many", "/recommend?n=0")] == [404, 400, 400]
    assert send_request(port, "/predict", "")[0] == 404
    assert [send_request(port, "/ratings", "", Content_Length=length)[0] for length in ("2000000", "-1")] == [413, 413]
    assert send_request(port, "/ratings", "", Content_Type="text/plain")[0] == 415


@pytest.mark.skipif(sys.platform == "win32", reason="signals")
def test_sigint_saves_updated_model(tmp_path):
    deepcopy(get_fitted_model("bias")).save(path := tmp_path / "model")
    handler_setup = "import runpy, signal, sys; signal.signal(2, signal.default_int_handler); sys.argv.pop(0); "
    script = handler_setup + "runpy.run_path(sys.argv[0], run_name='__main__')"  # a background job ignores SIGINT
    command = [sys.executable, "-c", script, EXAMPLE_PATH, path, "-o", path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, port = server.stdout.readline().rsplit(":", 1)
            assert address.endswith("//127.0.0.1")
            send_request(int(port), "/ratings", '[{"user": "new", "item": "1", "rating": 1}]')
            server.send_signal(signal.SIGINT)
            assert server.wait(TIMEOUT_SECONDS) == 0
        finally:
            server.kill()
    assert hs.load(path).predict("new", 2) < get_fitted_model("bias").predict("new", 2)
