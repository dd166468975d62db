"""One data set at a time: from an experiment file to stored fits."""
