"""Serve a model's predictions, recommendations and updates over HTTP, using only the standard library.

    python serve.py movies.halfstar -o movies.halfstar
    curl 'http://127.0.0.1:8000/predict?user=42&item=1&item=2'
    curl 'http://127.0.0.1:8000/recommend?user=42&n=5&exclude=1'
    curl http://127.0.0.1:8000/ratings --json '[{"user": "42", "item": "1", "rating": 5}]'

It has no authentication, so run it behind your application. Store the ratings there too: if the process is killed,
the updates since the last save are lost. Posting a rating again is idempotent.
"""

import argparse
import json
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import halfstar as hs

MAX_BODY_BYTES = 1 << 20
MAX_LIST_LENGTH = 100


def handle_predict(model: hs.Model, query: dict[str, list[str]]) -> object:
    return model.predict(query.get("user", []), query.get("item", [])).tolist()


def handle_recommend(model: hs.Model, query: dict[str, list[str]]) -> object:
    user = query["user"][0] if "user" in query else None
    list_length = min(int(query.get("n", ["10"])[0]), MAX_LIST_LENGTH)
    recommendations = model.recommend(user, list_length, among=query.get("among"), exclude=query.get("exclude"))
    return [recommendation._asdict() for recommendation in recommendations]


def is_rating(row: object) -> bool:
    if not isinstance(row, dict) or row.keys() - {"time"} != {"user", "item", "rating"}:
        return False
    return all(isinstance(value, str | int | float) for value in row.values())


def handle_update(model: hs.Model, body: bytes) -> object:
    rows = json.loads(body)
    # `update` also accepts file paths, which must never come from a client.
    if not isinstance(rows, list) or not all(map(is_rating, rows)):
        raise ValueError('The body must be a JSON array such as [{"user": "42", "item": "1", "rating": 5}].')
    if rows:
        model.update(rows)
    return {"received": len(rows)}


def make_server(model: hs.Model, host: str = "127.0.0.1", port: int = 8000) -> ThreadingHTTPServer:
    """Create a server with one thread per request. `model` is thread-safe."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10  # seconds, for each socket operation

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            if endpoint := {"/predict": handle_predict, "/recommend": handle_recommend}.get(url.path):
                self.call_endpoint(endpoint, parse_qs(url.query))
            else:
                self.send_json(404, {"error": "The path of a GET request must be /predict or /recommend."})

        def do_POST(self) -> None:
            content_length = self.headers.get("Content-Length", "")
            if self.path != "/ratings":
                self.send_json(404, {"error": "The path of a POST request must be /ratings."})
            elif not content_length.isdecimal() or float(content_length) > MAX_BODY_BYTES:
                self.send_json(413, {"error": f"Content-Length must be an integer from 0 to {MAX_BODY_BYTES:,}."})
            elif self.headers.get_content_type() != "application/json":  # blocks cross-site request forgery
                self.send_json(415, {"error": "Content-Type must be application/json."})
            else:
                self.call_endpoint(handle_update, self.rfile.read(int(content_length)))

        def call_endpoint[T](self, endpoint: Callable[[hs.Model, T], object], request: T) -> None:
            try:
                self.send_json(200, endpoint(model, request))
            except (hs.HalfstarError, ValueError, RecursionError) as error:
                self.send_json(400, {"error": str(error)})

        def send_json(self, status: int, content: object) -> None:
            body = json.dumps(content).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    return ThreadingHTTPServer((host, port), Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("-o", "--output", help="path to save the updated model to on Ctrl-C")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    model = hs.load(args.model)
    with make_server(model, args.host, args.port) as server, suppress(KeyboardInterrupt):
        print("Serving on http://{}:{}".format(*server.server_address), flush=True)
        server.serve_forever()
    if args.output:
        model.save(args.output)


if __name__ == "__main__":
    main()
