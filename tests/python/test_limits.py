def fuzzed_models():
    return []
