"""A Flask application on a free loopback port, for the services that tests stand in for."""

from threading import Thread

from werkzeug.serving import WSGIRequestHandler, make_server

from tests.services.support import free_port


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class WebService:
    """It keeps its port when it is stopped and started again."""

    def __init__(self, app):
        self.app, self.port = app, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._server = None

    def start(self):
        self._server = make_server("127.0.0.1", self.port, self.app, threaded=True, request_handler=_Quiet)
        self._thread = Thread(target=self._server.serve_forever, args=(0.02,), daemon=True)
        self._thread.start()
        return self

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._thread.join()  # it closes the socket
            self._server = None

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
