def test_only_a_pools_map_takes_a_chunk_size(project):
    project.check("""
        from concurrent.futures import ThreadPoolExecutor
        from multiprocessing import Pool
        def one(a): ...
        def two(a, b): ...
        def run(items, size):
            map(two, items, range(3))
            map(one, items, range(3))  # error: surplus-argument
            with ThreadPoolExecutor() as threads:
                threads.map(two, items, range(3))
                threads.map(one, items, items)  # error: surplus-argument
            with Pool() as pool:
                pool.map(one, items, size)
                pool.map(one, items, 4)
                pool.map(two, items, 4)  # error: missing-argument
    """)
