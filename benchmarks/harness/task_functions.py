from django_tasks import task


@task
def double(number):
    return 2 * number
