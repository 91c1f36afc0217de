from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from example_project.shop.checkout import OutOfStock, place_order
from example_project.shop.models import Order, Product


class CheckoutForm(forms.Form):
    product = forms.ModelChoiceField(Product.objects.order_by("name"), empty_label=None)
    quantity = forms.IntegerField(min_value=1, max_value=1000, initial=1)
    card = forms.ChoiceField(choices=Order.Card.choices)


def checkout(request: HttpRequest) -> HttpResponse:
    form = CheckoutForm(request.POST or None)
    if form.is_valid():
        try:
            place_order(**form.cleaned_data)
        except OutOfStock as error:
            form.add_error("quantity", str(error))
        else:
            return redirect("checkout")
    orders = Order.objects.select_related("product").order_by("-pk")[:20]
    return render(request, "shop/checkout.html", {"form": form, "orders": orders})
