from django.db import models


class Tenant(models.Model):
    name = models.CharField(max_length=100)
    revenue = models.DecimalField(max_digits=12, decimal_places=2, default=0)


class Order(models.Model):
    tenant = models.ForeignKey(Tenant, on_delete=models.CASCADE)
    email = models.EmailField()
    card = models.CharField(max_length=20)
    amount = models.DecimalField(max_digits=10, decimal_places=2)
    state = models.CharField(max_length=20, default="new")
    placed_at = models.DateTimeField(auto_now_add=True)
    exported = models.BooleanField(default=False)


class Statement(models.Model):
    total = models.DecimalField(max_digits=12, decimal_places=2)


class AuditEntry(models.Model):
    task = models.CharField(max_length=200)
    what = models.CharField(max_length=20)
