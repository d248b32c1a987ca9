"""`write_elk`: records as the documents of an Elasticsearch or OpenSearch index."""
