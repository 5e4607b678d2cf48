"""Swagger UI at /docs. Every link is relative, so the page works behind any proxy's prefix."""

from importlib.resources import files

from fastapi import FastAPI, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.staticfiles import StaticFiles

_FILES = "static-offline-docs"


def add_docs_page(app: FastAPI) -> None:
    app.mount(f"/{_FILES}", StaticFiles(directory=str(files("fastapi_offline") / "static")))

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="demur's API",
            swagger_js_url=f"{_FILES}/swagger-ui-bundle.js",
            swagger_css_url=f"{_FILES}/swagger-ui.css",
            swagger_favicon_url=f"{_FILES}/favicon.png",
            # Swagger UI would otherwise ask a validator on the internet for a badge.
            swagger_ui_parameters={"validatorUrl": None},
        )
