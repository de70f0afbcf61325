"""The checks that bear on the verdict: are the stated rates right, overall and in each part?"""
