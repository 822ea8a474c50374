from django.urls import path

from shop import views

urlpatterns = [
    path("orders", views.place_order),
    path("tenants/<int:tenant_id>/exports", views.export),
    path("tenants/<int:tenant_id>/exports/<int:job_id>", views.export_status),
]
