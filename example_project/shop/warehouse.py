"""A pretend warehouse, in which counting takes a while."""

import time

from example_project.shop.models import Product


def count(product: Product) -> int:
    time.sleep(0.3)
    return product.stock
