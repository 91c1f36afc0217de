import asyncio
from contextlib import closing

from django_eddyq.compat import asyncio_loops


def test_running_loop_is_found_and_unset():
    found_loops = []

    def unset_loop():
        loop.stop()
        found_loops.append(asyncio_loops.find_running_loop())
        asyncio_loops.unset_running_loop()
        found_loops.append(asyncio_loops.find_running_loop())

    with closing(asyncio.new_event_loop()) as loop:
        loop.call_soon(unset_loop)
        loop.run_forever()
    assert found_loops == [loop, None]


def test_executor_and_generators_survive_disabled_shutdown_methods():
    async def generate_numbers():
        yield 1
        yield 2

    async def shut_down_and_continue():
        numbers = generate_numbers()
        await anext(numbers)
        await loop.shutdown_asyncgens()
        await loop.shutdown_default_executor()
        return await asyncio.to_thread(sum, [number async for number in numbers])

    with closing(asyncio.new_event_loop()) as loop:
        asyncio_loops.disable_shutdown_methods(loop)
        assert loop.run_until_complete(shut_down_and_continue()) == 2
