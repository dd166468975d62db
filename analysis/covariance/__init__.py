"""What an approximate covariance does to a posterior (Sellentin & Starck 2019, sections 3.1 to 3.4)."""
