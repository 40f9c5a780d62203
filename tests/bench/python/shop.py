"""A small Flask application: a query string in, a template and JSON out."""

import time

import flask
import peers

app = flask.Flask(__name__)
PRODUCTS = [{"id": n, "name": f"product {n}", "price": n * 1.25, "tags": ["new", str(n % 7)]} for n in range(500)]
PAGE = app.jinja_env.from_string("<ul>{% for p in products %}<li>{{ p.name|title }}: {{ p.price }}{% endfor %}</ul>")
history: list[object] = []


@app.get("/products")
def products() -> flask.Response:
    first = flask.request.args.get("first", type=int) % 480
    chosen = [dict(product, price=round(product["price"] * 1.2, 2)) for product in PRODUCTS[first : first + 20]]
    if flask.request.args.get("keep") == "True":
        history.append(chosen)
    return flask.jsonify(products=chosen, html=PAGE.render(products=chosen))


@app.get("/clock")
def clock() -> str:
    return str(time.process_time())


peers.start()
