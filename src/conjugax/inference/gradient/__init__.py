"""The methods that train networks on minibatches."""
