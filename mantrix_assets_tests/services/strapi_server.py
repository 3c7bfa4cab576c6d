"""A real Strapi on a loopback port, installed outside the checkout, with the fake's methods for editing."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess

import requests
from filelock import FileLock

from mantrix_assets_tests.servers import INSTALLS, free_port, install, wait_until
from mantrix_assets_tests.servers.postgres import PASSWORD
from mantrix_assets_tests.services.fake import TOKEN_VARIABLE
from mantrix_assets_tests.services.live import Account
from mantrix_assets_tests.services.strapi_content import COMPONENTS, LOCALES, TYPES

VERSION = "5.61.0"
_PACKAGES = (
    f"@strapi/strapi@{VERSION}",
    f"@strapi/plugin-users-permissions@{VERSION}",
    *("react@18", "react-dom@18", "react-router-dom@6", "styled-components@6", "pg"),
)
_MANIFEST = {"name": "mantrix-test", "version": "0.0.0", "private": True, "strapi": {"telemetryDisabled": True}}
_BOOTSTRAP = """
module.exports = {async bootstrap({strapi}) {
  await strapi.plugin('i18n').service('locales').create({code: 'fr', name: 'French'});
  const builder = 'plugin::content-type-builder';
  const granted = {
    'full-access': {type: 'full-access'},
    'read-only': {type: 'read-only'},
    'books-only': {type: 'custom', permissions: [
      'api::book.book.find',
      `${builder}.content-types.getContentTypes`,
      `${builder}.components.getComponents`,
    ]},
  };
  const tokens = {};
  for (const [name, grant] of Object.entries(granted)) {
    const made = await strapi.service('admin::api-token-content-api').create({name, lifespan: null, ...grant});
    tokens[name] = made.accessKey;
  }
  require('fs').writeFileSync('tokens.json', JSON.stringify(tokens));
}};
"""


class RealStrapi:
    requests = ()

    def __init__(self, url, tokens):
        self.url, self._tokens = url, tokens

    def grant(self, access, monkeypatch):
        monkeypatch.setenv(TOKEN_VARIABLE, self._tokens[access])

    def settings(self, **extra):
        return {"type": "strapi", "token": {"env": TOKEN_VARIABLE}, "base_url": self.url, **extra}

    def connect(self, **extra):
        return Account("strapi", self.settings(**extra)).connect()

    def save(self, name, data, id=None, locale="en", publish=True):
        is_new = id is None and TYPES[name]["kind"] == "collectionType"
        params = {"locale": locale, "status": "published" if publish else "draft"}
        reply = self._send("POST" if is_new else "PUT", name, id, params=params, json={"data": data})
        return reply.json()["data"]["documentId"]

    def delete(self, name, id, locale="*"):
        self._send("DELETE", name, id, params={"locale": locale})

    def clear(self):
        for name, locale in itertools.product(TYPES, LOCALES):
            # An empty single type answers 404.
            with contextlib.suppress(requests.HTTPError):
                params = {"locale": locale, "status": "draft"}
                while data := self._send("GET", name, params=params).json()["data"]:
                    for entry in data if isinstance(data, list) else [data]:
                        self.delete(name, entry["documentId"], locale)

    def _send(self, method, name, id=None, **options):
        path = f"{name}/{id}" if id and TYPES[name]["kind"] == "collectionType" else name
        headers = {"Authorization": f"Bearer {self._tokens['full-access']}"}
        reply = requests.request(method, f"{self.url}/api/{path}", headers=headers, timeout=60, **options)
        if not reply.ok:
            raise requests.HTTPError(reply.text)
        return reply


@contextlib.contextmanager
def strapi_server(folder, database):
    environment = {
        **os.environ,
        "PATH": f"{install('node', 'nodejs=22')}{os.pathsep}{os.environ['PATH']}",
        "STRAPI_TELEMETRY_DISABLED": "true",
        "NODE_ENV": "production",
        "JWT_SECRET": "test",
    }
    modules, port = _installed(environment), free_port()
    _write_project(folder, database, port)
    shutil.copy(modules.parent / "package.json", folder)
    (folder / "node_modules").symlink_to(modules)
    command = ["nice", "node", "node_modules/@strapi/strapi/bin/strapi.js", "start"]
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    url = f"http://127.0.0.1:{port}"
    try:
        wait_until(lambda: process.poll() is not None or requests.get(f"{url}/_health", timeout=5).ok, "Strapi", 300)
        assert process.poll() is None, (folder / "log").read_text()
        yield RealStrapi(url, json.loads((folder / "tokens.json").read_text()))
    finally:
        process.kill()
        process.wait()


def _installed(environment):
    prefix = INSTALLS / f"strapi-{VERSION}"
    with FileLock(INSTALLS / "strapi.lock"):
        if not (prefix / "installed.txt").exists():
            prefix.mkdir(exist_ok=True)
            (prefix / "package.json").write_text(json.dumps(_MANIFEST))
            command = ["nice", "npm", "install", "-E", "--ignore-scripts", "--no-audit", "--no-fund", *_PACKAGES]
            subprocess.run(command, cwd=prefix, env=environment, check=True)
            (prefix / "installed.txt").touch()
    return prefix / "node_modules"


def _write_project(folder, database, port):
    login = {"host": "127.0.0.1", "port": database.server.port, "user": "owner", "password": PASSWORD}
    config = {
        "server": {
            "host": "127.0.0.1",
            "port": port,
            "app": {"keys": ["a", "b"]},
            "logger": {"updates": {"enabled": False}},
        },
        "admin": {
            "serveAdminPanel": False,
            "auth": {"secret": "test"},
            "apiToken": {"salt": "test"},
            "transfer": {"token": {"salt": "test"}},
            "secrets": {"encryptionKey": "test"},
            "ai": {"enabled": False},
        },
        "database": {"connection": {"client": "postgres", "connection": {**login, "database": database.name}}},
        "api": {"rest": {"defaultLimit": 25, "maxLimit": 40}},
    }
    files = {f"config/{name}.js": f"module.exports = {json.dumps(value)};" for name, value in config.items()}
    files |= {"src/index.js": _BOOTSTRAP, "public/uploads/.keep": ""}
    for uid, attributes in COMPONENTS.items():
        schema = {"collectionName": uid.replace(".", "_"), "info": {"displayName": uid}, "attributes": attributes}
        files[f"src/components/{uid.replace('.', '/')}.json"] = json.dumps(schema)
    for type in TYPES.values():
        name = type["singularName"]
        schema = {
            **{part: type[part] for part in ("kind", "attributes", "pluginOptions") if part in type},
            "collectionName": type["pluralName"],
            "info": {part: type[part] for part in ("singularName", "pluralName", "displayName")},
            "options": {"draftAndPublish": type["draftAndPublish"]},
        }
        files[f"src/api/{name}/content-types/{name}/schema.json"] = json.dumps(schema)
        for part, factory in (("routes", "Router"), ("controllers", "Controller"), ("services", "Service")):
            files[f"src/api/{name}/{part}/{name}.js"] = (
                f"module.exports = require('@strapi/strapi').factories.createCore{factory}('api::{name}.{name}');"
            )
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(content)
